"""`DataModule`, and the wrappers of Lightning, Fabric and accelerate. `docs/frameworks.md` lists what is wrapped."""
