all:
	$(MAKE) -C src BUILDDIR=$(abspath $(or $(BUILDDIR),build))
