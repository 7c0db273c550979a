"""Result files, their comparison, and saving charts. Nothing here runs the engine."""
