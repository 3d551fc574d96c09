"""What a session keeps beyond a turn: schedules, a goal, a to-do list and a plan."""
