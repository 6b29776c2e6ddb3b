"""Measuring a trained network, always in float32."""
