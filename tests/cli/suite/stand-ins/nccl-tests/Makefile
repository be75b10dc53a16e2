all:
	$(MAKE) -C src
