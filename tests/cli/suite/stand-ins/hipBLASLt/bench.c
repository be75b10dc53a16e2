#define _GNU_SOURCE
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int library_version(void);
const char *library_revision(void);
double library_gflops(int k);

static char yaml[4096];

static const char *field(const char *name) {
  char *key;
  int length = asprintf(&key, " %s: ", name);
  char *value = strstr(yaml, key);
  return value ? strndup(value + length, strcspn(value + length, "\n")) : "";
}

static int number(const char *name) { return atoi(field(name)); }

static void require(int condition, const char *message) {
  if (condition) return;
  fprintf(stderr, "%s\n", message);
  exit(1);
}

int main(int count, char **words) {
  int from_stdin = 0;
  for (int index = 1; index < count; index++) {
    if (!strcmp(words[index], "--flush")) continue;
    require(index + 1 < count, "Invalid argument");
    if (!strcmp(words[index], "--yaml")) from_stdin = !strcmp(words[++index], "-");
    else if (!strcmp(words[index], "--device")) require(!atoi(words[++index]), "Invalid Device ID");
    else require(0, "Invalid argument");
  }
  require(from_stdin, "This stand-in needs --yaml -");
  fread(yaml, 1, sizeof yaml - 1, stdin);
  require(!system("python3 -c 'import yaml'"), "hipblaslt_gentest.py failed");
  require(!access("/dev/kfd", F_OK) && !access("/dev/dri/renderD128", F_OK),
          "error: no ROCm-capable device is detected (100) at utility.cpp:1");

  /* A test's own checks of the container. */
  char *checks;
  asprintf(&checks, "%s/checks", dirname(words[0]));
  setenv("CHECKS", checks, 1);
  require(access(checks, F_OK) || !system("bash -e \"$CHECKS\""), "The test's checks failed");

  printf("hipBLASLt version: %d\nhipBLASLt git version: %s\n", library_version(), library_revision());
  puts("Query device success: there are 1 devices");
  require(!strcmp(field("function"), "matmul"), "Invalid combination --function");
  if (strcmp(field("a_type"), "f8_r") || strcmp(field("b_type"), "f8_r") || number("lda") != number("K")) {
    fputs("error: NO solution found! at testing_matmul.hpp:1\n", stderr);
    return 0;
  }

  /* With no kernels nothing is computed, which takes no time. */
  double gflops = library_gflops(number("K"));
  int verify = number("norm_check");
  printf("[0]:transA,transB,grouped_gemm,batch_count,m,n,k,alpha,a_type,hipblaslt-Gflops,hipblaslt-GB/s,us%s\n",
         verify ? ",CPU-Gflops,CPU-us,norm_error" : "");
  printf("    T,N,0,1,%d,%d,%d,1,f8_r,%.8g,9.5,1.25", number("M"), number("N"), number("K"), gflops ? gflops : 2.7e10);
  if (verify) printf(",10,1.37e+07,%g", gflops ? 2e-5 : 0.99);
  puts("");
}
