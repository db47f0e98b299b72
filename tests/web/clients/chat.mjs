import { version } from "./common.mjs";

export const ai = await import(`ai${version}`);

/** What @ai-sdk/react's `Chat` is, without React. */
export class Chat extends ai.AbstractChat {
  constructor({ messages = [], changed = () => {}, ...options }) {
    const state = {
      status: "ready",
      messages,
      snapshot: (value) => structuredClone(value),
      popMessage: () => state.messages.pop(),
      pushMessage: (message) => state.replaceMessage(state.messages.length, message),
      replaceMessage(index, message) {
        state.messages[index] = structuredClone(message);
        changed();
      },
    };
    super({ ...options, state });
  }
}
