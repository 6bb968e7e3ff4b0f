"""The arrays that users pass: views of any library's, block-scaled and stored ones, and checks of a call."""
