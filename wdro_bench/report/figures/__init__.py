"""The figures of a study. Only this package and `formats.style` import matplotlib."""
