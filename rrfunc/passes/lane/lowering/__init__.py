"""How each operation on tiles becomes operations on the registers of a lane."""
