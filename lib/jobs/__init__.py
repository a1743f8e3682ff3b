"""What users ask for, once each. Nodes, commands and Python functions all call these."""
