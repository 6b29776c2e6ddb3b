# Drawn 32x32 images in ten classes, built in: for demos and tests.
name: shapes
