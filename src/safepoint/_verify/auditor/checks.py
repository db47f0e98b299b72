"""Each check's name, its rule in spec/rules.md, and what it demands."""

from enum import Enum


class Check(Enum):
    """A check that only `warns` is of a rule which release 0.1.0 did not have."""

    def __init__(self, rule: str, demand: str, warns: bool = False) -> None:
        self.rule = rule
        self.demand = demand
        self.warns = warns

    # Activations
    header_comes_first = "K1", "A journal opens with its header, and has no second one."
    one_activation_at_a_time = "C12", "Each activation ends once, before the next begins."
    tokens_rise = "O2", "Each activation has a higher fencing token than the one before."
    work_needs_an_activation = "C12", "No model or tool is called outside an activation."
    rounds_stay_within_the_limit = "S4", "An activation's root makes at most `max_rounds` calls."
    completes_with_nothing_left = "Q4", "An agent completes with nothing open or unanswered."
    end_has_its_cause = "C13", "A run suspends for the first cause that holds."
    outcome_fits_the_end = "C8", "What the cancel handles report agrees with the end."

    # What records rely on
    format_comes_before_its_use = "K7", "One `format` record comes before all that needs format 2."
    media_is_stored_once = "M4", "A file is stored once, under the digest of its content."
    media_comes_before_its_use = "M4", "A record names only files that are stored before it."

    # History
    subject_exists = "K1", "A record names a conversation and a call that exist."
    each_call_has_its_result = "H1", "No message, round or view comes while a call is open."
    request_ends_on_input = "H5", "A reply follows a user's message or a batch of results."
    cut_reply_has_no_calls = "H5", "A reply that was cut off keeps none of its calls."
    call_ids_are_distinct = "H7", "The calls of a reply have ids, and no two are the same."
    model_is_saved = "K6", "A conversation names its model before its first reply."
    delivered_once = "Q1", "A prompt, a task or a letter comes once, and a letter has an id."
    follow_ups_come_last = "Q3", "A follow-up comes after a final answer, or opens an activation."
    imported_history_is_valid = "M5", "An imported history is valid, and comes before all messages."

    # Attempts and views
    fallback_serves_one_call = "E4", "A fallback follows a discarded attempt, and the model stays."
    overflow_follows_a_refusal = "M2", "A discarded attempt comes before each recovery."
    overflows_are_bounded = "M2", "An activation recovers from at most three overflows in a row."
    view_is_valid = "M1", "A view is a valid history that does not end with a reply."
    view_keeps_what_it_must = (
        "M1",
        "A view keeps the first prompt, all that is unanswered and a note of each unknown outcome, "
        "and has a mark if it is shorter.",
    )

    # Calls
    results_are_final = "H3", "A call that has its result takes no further step."
    runs_only_when_marked = "H2", "Only a call that is marked as started has a body."
    mark_is_saved_first = "H2", "What a body did is in a later write than its mark."
    one_attempt_at_a_time = "H3", "A marked call is not started, judged or settled again."
    doubt_blocks_reruns = "H3", "A call in doubt starts only if it is repeatable or cleared."
    malformed_call_never_runs = "H7", "A call that was saved as malformed does not start."
    results_tell_the_truth = "H4", "A result's outcome agrees with whether the call had begun."
    question_holds_the_call = "A1", "A call with an open question waits for its answer."
    question_ids_are_distinct = "A1", "No two calls share a question's id."
    answer_fits_its_question = "A3", "An answer is to an open question, and of the kind it takes."
    receipt_has_its_answers = "A2", "The answers that a receipt accepts follow it in its write."
    approval_is_in_time = "A3", "A call does not first begin after its approval has expired."

    # Policies and edits
    policies_judge_once = "E3", "A valid call gets one verdict, and one more after a person's edit."
    policy_gets_its_approval = "E3", "A call waits for the yes that a policy or a `defer` asks."
    begun_call_is_not_edited = "E3", "A call that has begun keeps its arguments."

    # Sessions
    one_kind_of_loop = "X2", "A conversation names its kind of loop once, before its first reply."
    only_a_session_has_its_records = "X1", "Only a loop that is not ours defers or keeps a value."
    turn_finishes_once = "X2", "Only a turn that is under way finishes, or goes on after an answer."

    # Steps
    only_resumable_calls_step = "D2", "Only a call that is marked as resumable steps or waits."
    step_is_marked_first = "D1", "What a step did is in a later write than its mark."
    finished_steps_are_final = "D1", "A finished step stands, unless a yes clears its failure."
    cut_step_is_not_rerun = (
        "D1",
        "A step that has begun starts again only if repeatable or cleared.",
    )
    steps_never_end_in_failure = "D2", "A body that has steps ends `ok` or `unknown`."

    # Waits and signals
    wake_time_is_fixed = "D3", "A wait is first asked for once."
    wait_ends_once_and_for_cause = (
        "D3",
        "A wait ends once: by a timely signal, or else by its time.",
    )
    signal_comes_once = "D3", "No two signals share an id."
    signals_are_taken_in_order = "D3", "A wait takes the oldest signal of its name that is left."
    parks_until_a_wait_can_end = "D3", "A call parks on its own waits, and stays until one can end."

    # Repeats
    repeat_needs_approval = "H3", "The repeat of an unknown call is repeatable or approved."
    repeat_keeps_its_key = "H3", "A repeat has the first call's key, unless approved as a new call."
    key_has_a_source = "H3", "A call takes only the key of a guarded call of the same tool."
    unreported_work_is_guarded = (
        "H11",
        "The repeat of a call that a sub-agent began and did not report has that call's key, "
        "and is repeatable or approved.",
        True,
    )
    sub_agents_take_no_key = "H11", "A sub-agent or a wait takes no other call's key.", True

    # Sub-agents
    one_child_for_a_call = "T6", "A call starts one child, which a resume continues."
    child_works_within_its_call = "T3", "A foreground child works only while its call is marked."
    ended_child_does_nothing = "T6", "Only a child ends, and it does nothing afterwards."
    result_follows_the_child = "T5", "A child's call ends after the child, and as it did."
    waits_for_its_own_children = "T7", "A wait is for its agent's background children."
    reports_only_what_ended = "T7", "A wait reports only its agent's children that have ended."
    lease_is_kept = "T7", "A resumed wait keeps its children, its policy and its lease."

    # Plan mode
    plan_moves_in_order = "R3", "Plan mode changes its phase only as its chart allows."
    only_a_person_approves = "R3", "Plan mode ends only by the answer to an open plan question."
    plan_mode_gates_calls = "R4", "In plan mode only the host and read-only calls act."

    # Managed loops
    one_loop_at_a_time = "L2", "A loop starts only if the activation has had none."
    operation_applies_once = "L3", "A generation accepts an operation id once."
    commands_compare_and_swap = "L4", "A command names the present generation and revision."
    bounds_only_tighten = "L4", "Bounds start within the ceilings, and never rise or undercut."
    stop_is_final = "L5", "A loop that was stopped or has ended accepts no update."
    objective_opens_an_iteration = "L5", "Each iteration opens with the objective then in force."
    rounds_are_charged = "L6", "A loop admits each round once, and none past a bound or a stop."
    receipts_are_bounded = "L7", "A generation accepts 64 commands, and then only a first stop."
    receipt_is_in_the_same_write = "L8", "A command and the answer to its sender are one write."
    supervisor_needs_a_grant = "L9", "A supervisor's command keeps within the present grant."

    # Restores
    restore_is_one_write = "K4", "`restore` opens an entry, and `restored` is in that entry."
    salt_is_fresh = "K2", "A restore or a fork has a salt that the run has not had."
    restore_keeps_effects = "K4", "A restore forgets no started call that is not read-only."
    restore_keeps_steps = "D1", "A restore keeps each step, wait and signal as it was."
    restore_keeps_usage = "S4", "A restore forgets no model call and no token."
