from safepoint._cli import main

main()
