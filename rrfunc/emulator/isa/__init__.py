"""What each instruction does, one family a module. Each family turns operands into a function of waves."""
