"""The self-test behind `menura doctor` and Check Setup."""
