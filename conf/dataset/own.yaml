# A folder of images by class, or an .npz file. See docs/data.md.
name: own
flip: false
crop: auto
