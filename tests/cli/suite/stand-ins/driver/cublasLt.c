// libcublasLt.so.12, after the declarations of cublasLt.h.
#include "model.h"

enum { FP16 = 2, FP8 = 28, TRANSPOSE_A = 3, NOT_SUPPORTED = 15 };

struct layout {
    int type;
    u64 rows, columns;
};

static u64 bytes(struct layout *matrix) {
    return matrix->rows * matrix->columns * (matrix->type == FP8 ? 1 : matrix->type == FP16 ? 2 : 4);
}

const char *cublasLtGetStatusString(int) { return "the requested functionality is not supported"; }
int cublasLtCreate(void **handle) { return *handle = malloc(1), 0; }
int cublasLtMatmulPreferenceCreate(void **preference) { return *preference = malloc(1), 0; }
int cublasLtMatmulPreferenceSetAttribute(void *, int, const void *, size_t) { return 0; }
int cublasLtMatmulDescCreate(int **transposes, int, int) { return *transposes = calloc(1, sizeof(int)), 0; }

int cublasLtMatmulDescSetAttribute(int *transposes, int which, const int *value, size_t) {
    if (which == TRANSPOSE_A) *transposes = *value;
    return 0;
}

int cublasLtMatrixLayoutCreate(struct layout **layout, int type, u64 rows, u64 columns, long long) {
    *layout = malloc(sizeof **layout);
    return **layout = (struct layout){type, rows, columns}, 0;
}

int cublasLtMatmulAlgoGetHeuristic(void *, int *transposes, struct layout *a, struct layout *b, void *,
                                   struct layout *d, void *, int, void *, int *found) {
    int fits = *transposes == 1 && a->rows == b->rows && d->rows == a->columns && d->columns == b->columns;
    return *found = 1, fits && (a->type != FP8 || a->rows % 16 == 0) ? 0 : NOT_SUPPORTED;
}

int cublasLtMatmul(void *, void *, float *, u64 a, struct layout *of_a, u64 b, struct layout *of_b, float *,
                   u64, void *, u64 d, struct layout *of_d, void *, u64, size_t, void *) {
    own_buffer(b, bytes(of_b));
    computed(own_buffer(d, bytes(of_d)), own_buffer(a, bytes(of_a)));
    spend(2.0 * of_d->rows * of_d->columns * of_a->rows / (of_a->type == FP8 ? 1300e12 : 650e12));
    return 0;
}
