"""What holds for any gang, whoever owns its pods: what is observed of it, its conditions and its plan."""
