"""Pictures of single clips: what preparation did to them, and which ones a run got wrong."""
