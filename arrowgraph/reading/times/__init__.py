"""Time columns of any type or spelling, as exact ticks."""
