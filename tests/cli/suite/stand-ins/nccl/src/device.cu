extern "C" const char *standInTargets() { return BUILT_FOR; }
