"""What a run of the tracker leaves on disk, and what to look at afterwards."""
