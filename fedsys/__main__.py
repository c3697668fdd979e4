from fedsys.app.cli import main

main()
