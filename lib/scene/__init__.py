"""What a recording holds and when: voices, music, noise and echo. And taking the last three out."""
