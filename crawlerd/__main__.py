from crawlerd.cli import main

main(prog_name="crawlerd")
