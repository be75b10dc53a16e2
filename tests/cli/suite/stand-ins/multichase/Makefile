all:
	$(error name the target multichase)

multichase: multichase.sh
	install -m 755 $< $@
