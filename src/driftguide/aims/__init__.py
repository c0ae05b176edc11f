"""Things to steer towards. Each is bound to the images of a batch, and says what it does to a step."""
