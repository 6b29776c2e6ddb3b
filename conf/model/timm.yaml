# Any classifier of timm, as in model=timm model.name=convnext_atto. See docs/models.md.
architecture: timm
