"""What networks are told about a sound: its content, pitch and energy."""
