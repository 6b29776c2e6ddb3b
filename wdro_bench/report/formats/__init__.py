"""Tables and figures as text and files. Nothing here knows what a run is."""
