from gleason.cli import main

main()
