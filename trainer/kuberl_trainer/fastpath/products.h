// Stacked float32 matrix products. native_mlp.py repeats these definitions.

#include <stdint.h>

#define MIN(a, b) ((a) < (b) ? (a) : (b))

// What is done with each sum. The last two take a gradient back through an activation.
enum Finish { NOTHING, TANH, RELU, THROUGH_TANH, THROUGH_RELU };

// Matrices, with the three strides in floats.
typedef struct { float *data; int64_t matrix, row, column; } Stack;

// For each of `count` matrices, result [rows, columns] = left [rows, depth] times right [depth, columns].
// `extra` is a bias, or the activations that a gradient goes back through. Its columns, like the result's, are adjacent.
typedef struct {
    int64_t count, rows, columns, depth, finish, threads;
    Stack left, right, extra, result;
} Product;

void multiply(const Product *product);
void multiply_in_this_thread(const Product *product);  // the first matrix only
