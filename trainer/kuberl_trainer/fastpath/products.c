// Stacked float32 matrix products, with the bias and the activation applied while the sums are in registers.
// Every sum has one fixed order, so the number of threads cannot change a result.

#include "products.h"
#include "registers.h"

enum {
    TILE_ROWS = 6, TILE_COLUMNS = TILE_REGISTERS * LANES,
    PANEL_DEPTH = 128,  // a panel of the right matrix then takes at most 32 KiB, the size of a first-level cache
    TASK_ROWS = 44 * TILE_ROWS,
};

INLINE float *at(Stack stack, int64_t matrix, int64_t row, int64_t column) {
    return stack.data + matrix * stack.matrix + row * stack.row + column * stack.column;
}

// tanh(x) = 1 - 2 / (2^y + 1), where y = 2x / ln 2. A Taylor series gives the power of y's fraction.
INLINE Floats tanh_of(Floats x) {
    Floats y = at_most(20, at_least(-20, x)) * 2.88539008f;
    Floats whole = rounded(y), z = (y - whole) * 0.693147181f;
    Floats series = 1 + z * (1 + z * (1.f / 2 + z * (1.f / 6 + z * (1.f / 24 + z * (1.f / 120 + z * (1.f / 720))))));
    return 1 - 2 / (times_two_to(series, whole) + 1);
}

INLINE Floats finished(enum Finish finish, Floats sum, Floats extra) {
    switch (finish) {
        case TANH: return tanh_of(sum + extra);
        case RELU: return at_least(0, sum + extra);
        case THROUGH_TANH: return sum * (1 - extra * extra);
        case THROUGH_RELU: return where_positive(extra, sum);
        default: return sum;
    }
}

// Interleaving the first half of the rows with the second, once for each bit of a lane's number, transposes a square.
INLINE void transpose(Floats square[LANES]) {
#pragma GCC unroll 4
    for (int pass = 0; pass < __builtin_ctz(LANES); pass++) {
        Floats next[LANES];
        for (int i = 0; i < LANES / 2; i++) interleave(square[i], square[i + LANES / 2], next + 2 * i);
        for (int i = 0; i < LANES; i++) square[i] = next[i];
    }
}

// Copy `depth` rows and `width` columns of the right matrix into a panel, padded with zeros. One stride must be 1.
INLINE void pack(Floats panel[][TILE_REGISTERS], const float *from, Stack right, int depth, int width) {
    for (int j = 0; j < TILE_REGISTERS; j++) {
        int lanes = width - j * LANES;
        if (right.column == 1) {
            for (int k = 0; k < depth; k++) panel[k][j] = load(first_lanes(lanes), from + k * right.row + j * LANES);
            continue;
        }
        for (int k = 0; k < depth; k += LANES) {
            Floats square[LANES];
            for (int i = 0; i < LANES; i++)
                square[i] = load(i < lanes ? first_lanes(depth - k) : 0, from + (j * LANES + i) * right.column + k);
            transpose(square);
            for (int i = 0; i < LANES; i++) panel[k + i][j] = square[i];
        }
    }
}

// Multiply `height` rows of the left matrix by a panel that starts at row `start` of the right one.
// `height` is a constant at each call, so that the compiler keeps the sums in registers.
INLINE void tile(const int height, const Product *p, Floats panel[][TILE_REGISTERS], int64_t matrix, int64_t row, int64_t column, int64_t start) {
    const int depth = MIN(PANEL_DEPTH, p->depth - start);
    const float *left = at(p->left, matrix, row, start);
    Floats sums[TILE_ROWS][TILE_REGISTERS] = {0};
    for (int k = 0; k < depth; k++)
        for (int i = 0; i < height; i++)
            for (int j = 0; j < TILE_REGISTERS; j++) sums[i][j] += left[i * p->left.row + k * p->left.column] * panel[k][j];

    const enum Finish finish = start + depth == p->depth ? p->finish : NOTHING;
#pragma GCC unroll 6
    for (int i = 0; i < height; i++) {
        float *result = at(p->result, matrix, row + i, column), *extra = at(p->extra, matrix, row + i, column);
#pragma GCC unroll 4
        for (int j = 0; j < TILE_REGISTERS; j++) {
            Lanes lanes = first_lanes(p->columns - column - j * LANES);
            Floats sum = sums[i][j];
            if (start) sum += load(lanes, result + j * LANES);
            if (finish != NOTHING) sum = finished(finish, sum, load(lanes, extra + j * LANES));
            store(result + j * LANES, lanes, sum);
        }
    }
}

static void run_task(const Product p, int64_t matrix, int64_t first_row, int64_t column) {
    Floats panel[PANEL_DEPTH][TILE_REGISTERS];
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
