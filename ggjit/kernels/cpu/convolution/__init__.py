"""Generators of convolutions. They see an image as (batch, height, width, channels), with a filter to a lane."""
