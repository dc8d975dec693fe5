// Stacked float32 matrix products for AVX-512, with the bias and the activation applied while the sums are in registers.
// Every sum has one fixed order, so the number of threads cannot change a result.

#include <immintrin.h>

#include "products.h"

#define INLINE static inline __attribute__((always_inline))

enum {
    LANES = 16,  // floats in a register
    TILE_ROWS = 6, TILE_REGISTERS = 4, TILE_COLUMNS = TILE_REGISTERS * LANES,  // its sums take 24 of the 32 registers
    PANEL_DEPTH = 128,  // a panel of the right matrix then takes 32 KiB, the size of a first-level cache
    TASK_ROWS = 44 * TILE_ROWS,
};

INLINE float *at(Stack stack, int64_t matrix, int64_t row, int64_t column) {
    return stack.data + matrix * stack.matrix + row * stack.row + column * stack.column;
}

INLINE __mmask16 first_lanes(int64_t count) { return count <= 0 ? 0 : (1 << MIN(count, LANES)) - 1; }

// tanh(x) = 1 - 2 / (2^y + 1), where y = 2x / ln 2. A Taylor series gives the power of y's fraction.
INLINE __m512 tanh_of(__m512 x) {
    // With x as their second argument, min and max keep a NaN.
    __m512 y = _mm512_min_ps(_mm512_set1_ps(20), _mm512_max_ps(_mm512_set1_ps(-20), x)) * 2.88539008f;
    __m512 whole = _mm512_roundscale_ps(y, _MM_FROUND_TO_NEAREST_INT), z = (y - whole) * 0.693147181f;
    __m512 series = 1 + z * (1 + z * (1.f / 2 + z * (1.f / 6 + z * (1.f / 24 + z * (1.f / 120 + z * (1.f / 720))))));
    return 1 - 2 / (_mm512_scalef_ps(series, whole) + 1);
}

INLINE __m512 finished(enum Finish finish, __m512 sum, __m512 extra) {
    const __m512 zero = _mm512_setzero_ps();
    switch (finish) {
        case TANH: return tanh_of(sum + extra);
        case RELU: return _mm512_max_ps(zero, sum + extra);
        case THROUGH_TANH: return sum * (1 - extra * extra);
        case THROUGH_RELU: return _mm512_maskz_mov_ps(_mm512_cmp_ps_mask(extra, zero, _CMP_NLE_UQ), sum);
        default: return sum;
    }
}

// Interleaving the first half of the rows with the second, four times over, transposes a square of 16.
INLINE void transpose(__m512 square[LANES]) {
    const __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    const __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(LANES / 2));
#pragma GCC unroll 4
    for (int pass = 0; pass < 4; pass++) {
        __m512 next[LANES];
        for (int i = 0; i < LANES / 2; i++) {
            next[2 * i] = _mm512_permutex2var_ps(square[i], low, square[i + LANES / 2]);
            next[2 * i + 1] = _mm512_permutex2var_ps(square[i], high, square[i + LANES / 2]);
        }
        for (int i = 0; i < LANES; i++) square[i] = next[i];
    }
}

// Copy `depth` rows and `width` columns of the right matrix into a panel, padded with zeros. One stride must be 1.
INLINE void pack(__m512 panel[][TILE_REGISTERS], const float *from, Stack right, int depth, int width) {
    for (int j = 0; j < TILE_REGISTERS; j++) {
        int lanes = width - j * LANES;
        if (right.column == 1) {
            for (int k = 0; k < depth; k++) panel[k][j] = _mm512_maskz_loadu_ps(first_lanes(lanes), from + k * right.row + j * LANES);
            continue;
        }
        for (int k = 0; k < depth; k += LANES) {
            __m512 square[LANES];
            for (int i = 0; i < LANES; i++)
                square[i] = _mm512_maskz_loadu_ps(i < lanes ? first_lanes(depth - k) : 0, from + (j * LANES + i) * right.column + k);
            transpose(square);
            for (int i = 0; i < LANES; i++) panel[k + i][j] = square[i];
        }
    }
}

// Multiply `height` rows of the left matrix by a panel that starts at row `start` of the right one.
// `height` is a constant at each call, so that the compiler keeps the sums in registers.
INLINE void tile(const int height, const Product *p, __m512 panel[][TILE_REGISTERS], int64_t matrix, int64_t row, int64_t column, int64_t start) {
    const int depth = MIN(PANEL_DEPTH, p->depth - start);
    const float *left = at(p->left, matrix, row, start);
    __m512 sums[TILE_ROWS][TILE_REGISTERS] = {0};
    for (int k = 0; k < depth; k++)
        for (int i = 0; i < height; i++)
            for (int j = 0; j < TILE_REGISTERS; j++) sums[i][j] += left[i * p->left.row + k * p->left.column] * panel[k][j];

    const enum Finish finish = start + depth == p->depth ? p->finish : NOTHING;
#pragma GCC unroll 6
    for (int i = 0; i < height; i++) {
        float *result = at(p->result, matrix, row + i, column), *extra = at(p->extra, matrix, row + i, column);
#pragma GCC unroll 4
        for (int j = 0; j < TILE_REGISTERS; j++) {
            __mmask16 lanes = first_lanes(p->columns - column - j * LANES);
            __m512 sum = sums[i][j];
            if (start) sum += _mm512_maskz_loadu_ps(lanes, result + j * LANES);
            if (finish != NOTHING) sum = finished(finish, sum, _mm512_maskz_loadu_ps(lanes, extra + j * LANES));
            _mm512_mask_storeu_ps(result + j * LANES, lanes, sum);
        }
    }
}

static void run_task(const Product p, int64_t matrix, int64_t first_row, int64_t column) {
    __m512 panel[PANEL_DEPTH][TILE_REGISTERS];
    const int64_t end = MIN(first_row + TASK_ROWS, p.rows);
    for (int64_t start = 0; start < p.depth; start += PANEL_DEPTH) {
        pack(panel, at(p.right, matrix, start, column), p.right, MIN(PANEL_DEPTH, p.depth - start), MIN(TILE_COLUMNS, p.columns - column));
        int64_t row = first_row;
        for (; row + TILE_ROWS <= end; row += TILE_ROWS) tile(TILE_ROWS, &p, panel, matrix, row, column, start);
        for (; row + 2 <= end; row += 2) tile(2, &p, panel, matrix, row, column, start);
        if (row < end) tile(1, &p, panel, matrix, row, column, start);
    }
}

// The threads share the tasks out in order, so each keeps to the same networks from one product to the next.
void multiply(const Product *p) {
#pragma omp parallel for collapse(3) schedule(static) num_threads(p->threads)
    for (int64_t matrix = 0; matrix < p->count; matrix++)
        for (int64_t row = 0; row < p->rows; row += TASK_ROWS)
            for (int64_t column = 0; column < p->columns; column += TILE_COLUMNS) run_task(*p, matrix, row, column);
}

void multiply_in_this_thread(const Product *p) {
    for (int64_t row = 0; row < p->rows; row += TASK_ROWS)
        for (int64_t column = 0; column < p->columns; column += TILE_COLUMNS) run_task(*p, 0, row, column);
}
