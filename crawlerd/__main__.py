from crawlerd.cli import main

main()
