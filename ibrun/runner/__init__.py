"""Running a job of any task: its identity, its folder, its checkpoints and the files that it stores."""
