# The real build generates a header with perl, and links statically.
multichase: multichase.sh
	perl -e 'print "int main(void) { return 0; }\n"' > generated.c
	$(CC) -Wall -Werror -static -pthread generated.c -lrt -lm -o generated
	install -m 755 $< $@
