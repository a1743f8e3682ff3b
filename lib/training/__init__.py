"""One Trainer, the runs that it writes and the recipes that it follows."""
