from driftguide.cli.app import main

main()
