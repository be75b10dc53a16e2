#define _GNU_SOURCE
#include <dlfcn.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A path from the folder of this library, wherever it was loaded from. */
static char *beside(const char *name) {
  Dl_info self;
  char *path;
  dladdr(beside, &self);
  asprintf(&path, "%.*s/%s", (int)(strrchr(self.dli_fname, '/') - self.dli_fname), self.dli_fname, name);
  return path;
}

int library_version(void) { return VERSION; }

const char *library_revision(void) {
  static char revision[41] = "0badc0de";
  FILE *file = fopen(beside("revision"), "r");
  if (file) fscanf(file, "%40s", revision);
  return revision;
}

/* Gflops on a gfx942, or 0 with no kernels for it. Another folder's kernels have another speed. */
double library_gflops(int k) {
  char *own = beside("../Tensile/library"), *folder = getenv("HIPBLASLT_TENSILE_LIBPATH"), *pattern;
  if (access(own, R_OK)) own = beside("hipblaslt/library");
  if (!folder) folder = own;
  asprintf(&pattern, "%s/*gfx942*co", folder);
  glob_t found;
  if (glob(pattern, 0, NULL, &found)) {
    fprintf(stderr, "\nrocblaslt warning: No paths matched %s. Make sure that HIPBLASLT_TENSILE_LIBPATH is set correctly.\n",
            pattern);
    return 0;
  }
  char *real = realpath(own, NULL);
  return (1000.0 * k + 500) * (real && !strcmp(real, realpath(folder, NULL)) ? SPEED : 0.5);
}
