from rallypoint.main import main

main()
