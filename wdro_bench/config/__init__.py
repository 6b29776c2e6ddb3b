"""From the words on the command line to checked, typed settings. Never imports torch."""
