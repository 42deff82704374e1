"""Fast twins of plain operations, each tested against its plain version."""
