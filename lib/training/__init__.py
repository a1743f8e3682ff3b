"""One Trainer, the runs that it writes, and the base classes of recipes. It knows no family."""
