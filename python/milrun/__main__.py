from _milrun.command import main

main()
