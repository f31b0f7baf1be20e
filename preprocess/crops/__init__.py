"""Squares around the actor, cutting them, and hiding people in them."""
