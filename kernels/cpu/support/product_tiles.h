/* Products of two matrices of one real type, `Item`. Included by products.c once for each.

   A block of the right matrix is copied into panels, which stay in the second-level cache. A few
   rows of the left one stay in the first, and meet each panel in a tile held in registers. Each
   item of the result is summed in the same order however the result is divided among threads. */

#ifndef TILE_ROWS
/* There are 32 vector registers on AVX-512 and Arm, else 16. */
#if VECTOR_BYTES == 64 || defined __aarch64__
#define TILE_VECTORS 4
#else
#define TILE_VECTORS 2
#endif
#define TILE_ROWS 6
#define PANEL (TILE_VECTORS * WIDTH)
#define DEPTH 256
#define BLOCK_BYTES (192 << 10)
#endif

/* `rows` and `vectors` are constants. */
INLINE void NAMED(tile)(int rows, int vectors, const Tile *tile) {
    Vector sums[TILE_ROWS][TILE_VECTORS];
    Item *result = tile->result;
    const Item *left = tile->left;
    const Vector *panel = tile->panel, *end = panel + tile->depth * vectors;
    Integer left_row = tile->left_row, left_inner = tile->left_inner, result_row = tile->result_row;
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int j = 0; j < vectors; j++) {
            sums[i][j] = (Vector){0};
            __builtin_prefetch(result + i * result_row + (j + 1) * WIDTH - 1, 1);
        }
    _Pragma("GCC unroll 2") for (; panel < end; panel += vectors, left += left_inner)
        UNROLLED for (int i = 0; i < rows; i++)
            UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] += left[i * left_row] * panel[j];
    int add = tile->add;
    if (tile->columns == vectors * WIDTH) {
        UNROLLED for (int i = 0; i < rows; i++)
            UNROLLED for (int j = 0; j < vectors; j++) {
                Vector *place = (Vector *)(result + i * result_row) + j;
                *place = add ? *place + sums[i][j] : sums[i][j];
            }
        return;
    }
    Item spilled[TILE_ROWS][PANEL];
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int j = 0; j < vectors; j++) ((Vector *)spilled[i])[j] = sums[i][j];
    for (Integer i = 0, columns = tile->columns; i < rows; i++, result += result_row)
        for (Integer j = 0; j < columns; j++)
            result[j] = add ? result[j] + spilled[i][j] : spilled[i][j];
}

static inline Integer NAMED(panel_width)(Integer columns) {
    return columns <= WIDTH ? WIDTH : columns <= 2 * WIDTH ? 2 * WIDTH : PANEL;
}

static NOINLINE void NAMED(any_tile)(Integer rows, const Tile *tile) {
    Integer width = NAMED(panel_width)(tile->columns);
#define OF_HEIGHT(rows)                                                                            \
    (width == WIDTH   ? NAMED(tile)(rows, 1, tile)                                                 \
     : width == PANEL ? NAMED(tile)(rows, TILE_VECTORS, tile)                                      \
                      : NAMED(tile)(rows, 2, tile))
    if (rows == TILE_ROWS) OF_HEIGHT(TILE_ROWS);
    else if (rows == 4) OF_HEIGHT(4);
    else if (rows == 2) OF_HEIGHT(2);
    else OF_HEIGHT(1);
#undef OF_HEIGHT
}

/* Copies part of the right matrix into panels, the last of which is padded with zeros. */
static void NAMED(pack)(Item *restrict panels, const Single *one, const Item *right, Integer depth,
                        Integer columns) {
    Integer down = one->right_inner, across = one->right_column, whole = columns / PANEL * PANEL;
    if (across == 1) {
        /* A few rows at a time, so that both reads and writes fall in long runs. */
        for (Integer first = 0; first < depth; first += 8)
            for (Integer j = 0; j < whole; j += PANEL)
                for (Integer k = first; k < least(first + 8, depth); k++)
                    UNROLLED for (int v = 0; v < TILE_VECTORS; v++)
                        ((Vector *)(panels + j * depth + k * PANEL))[v] =
                            ((const Vector *)(right + k * down + j))[v];
    } else {
        for (Integer j = 0; j < whole; j += WIDTH)
            for (Integer k = 0; k < depth; k++) {
                Vector gathered;
                UNROLLED for (int i = 0; i < WIDTH; i++)
                    gathered[i] = right[k * down + (j + i) * across];
                *(Vector *)(panels + j / PANEL * PANEL * depth + k * PANEL + j % PANEL) = gathered;
            }
    }
    if (whole == columns) return;
    Integer width = NAMED(panel_width)(columns - whole);
    Item *last = memset(panels + whole * depth, 0, depth * width * sizeof(Item));
    for (Integer k = 0; k < depth; k++)
        for (Integer j = whole; j < columns; j++)
            last[k * width + j - whole] = right[k * down + j * across];
}

/* Multiplies rows `row` to `end` by packed panels. `tile` is set for the first row and panel. */
static void NAMED(multiply_panels)(Tile tile, Integer row, Integer end, Integer column,
                                   Integer columns, int symmetric) {
    _Alignas(64) Item packed[DEPTH * 8];
    for (Integer rows; row < end; row += rows) {
        rows = end - row;
        rows = rows >= TILE_ROWS && rows != 8 ? TILE_ROWS : rows >= 4 ? 4 : rows >= 2 ? 2 : 1;
        Tile next = tile;
        /* Lines a power of two apart would evict each other before the next panel needs them. */
        if (tile.left_inner > 1 && tile.left_row == 1 && columns > PANEL && end - row >= 8) {
            for (Integer k = 0; k < tile.depth; k++)
                memcpy(packed + 8 * k, (const Item *)tile.left + k * tile.left_inner,
                       8 * sizeof(Item));
            next.left = packed, next.left_inner = 8;
        }
        for (Integer j = 0; j < columns; j += PANEL) {
            next.result = (Item *)tile.result + j;
            next.panel = (const Item *)tile.panel + j * tile.depth;
            next.columns = least(PANEL, columns - j);
            if (!symmetric || column + j + PANEL > row) NAMED(any_tile)(rows, &next);
        }
        tile.result = (Item *)tile.result + rows * tile.result_row;
        tile.left = (const Item *)tile.left + rows * tile.left_row;
    }
}

static int NAMED(multiply_blocks)(void *arguments, Integer part, Integer begin, Integer end) {
    const Grid *grid = arguments;
    const Single *one = grid->one;
    Integer step = even_step(one->inner, DEPTH, 1);
    /* With few rows each panel is used only briefly, and is best kept in the first-level cache. */
    Integer room = grid->rows <= 4 * TILE_ROWS ? BLOCK_BYTES / 8 : BLOCK_BYTES;
    Integer most = room / sizeof(Item) / step / PANEL * PANEL;
    Integer span = even_step(grid->columns, most > PANEL ? most : PANEL, PANEL);
    _Alignas(64) Item small[4096 / sizeof(Item)];
    int fits = step * span * sizeof(Item) <= sizeof small;
    Item *panels = fits ? small : support->acquire(step * span, 0, sizeof(Item));
    TRY(!panels);
    for (Integer block = begin; block < end; block++) {
        Integer row = block / grid->across * grid->rows;
        Integer first = block % grid->across * grid->columns;
        Integer last = least(first + grid->columns, one->columns);
        for (Integer column = first; column < last; column += span) {
            Integer columns = least(span, last - column);
            Integer end_row = least(row + grid->rows, grid->symmetric ? column + columns : one->rows);
            for (Integer k = 0; k < one->inner && row < end_row; k += step) {
                Tile tile = {
                    (Item *)one->result + row * one->result_row + column,
                    (const Item *)one->left + row * one->left_row + k * one->left_inner,
                    panels, one->result_row, one->left_row, one->left_inner,
                    .depth = least(step, one->inner - k), .add = k > 0,
                };
                const Item *right = (const Item *)one->right + k * one->right_inner;
                NAMED(pack)(panels, one, right + column * one->right_column, tile.depth, columns);
                NAMED(multiply_panels)(tile, row, end_row, column, columns, grid->symmetric);
            }
        }
    }
    if (!fits) support->release(panels);
    return 0;
}

static void NAMED(mirror_upper_half)(Item *matrix, Integer size) {
    for (Integer first = 0; first < size; first += 8)
        for (Integer i = first; i < size; i++)
            for (Integer j = first; j < least(first + 8, i); j++)
                matrix[i * size + j] = matrix[j * size + i];
}

static int NAMED(multiply)(const Single *one) {
    if (one->rows == 1)
        return one->left_inner == 1 ? NAMED(multiply_vector)(one) : NAMED(multiply_strided)(one);
    /* Reading the right matrix takes about as long as multiplying it by a few rows. */
    Integer work = (one->rows + 4) * one->inner * (one->columns + WIDTH) * sizeof(Item) / 4;
    Grid grid = grid_for(one, work, TILE_ROWS, PANEL);
    Integer blocks = (one->rows + grid.rows - 1) / grid.rows * grid.across;
    TRY(!support->parallel(NAMED(multiply_blocks), &grid, blocks, 1, work));
    if (grid.symmetric) NAMED(mirror_upper_half)((Item *)one->result, one->rows);
    return 0;
}

/* For products too small for BLAS, or too large for its 32-bit sizes. */
static int NAMED(multiply_complex)(const Single *one) {
    for (Integer i = 0; i < one->rows; i++)
        for (Integer j = 0; j < one->columns; j++) {
            const Item *a = (const Item *)one->left + 2 * i * one->left_row;
            const Item *b = (const Item *)one->right + 2 * j * one->right_column;
            double real = 0, imaginary = 0;
            for (Integer k = 0; k < one->inner; k++) {
                real += a[0] * b[0] - a[1] * b[1], imaginary += a[0] * b[1] + a[1] * b[0];
                a += 2 * one->left_inner, b += 2 * one->right_inner;
            }
            Item *place = (Item *)one->result + 2 * (i * one->result_row + j);
            place[0] = real, place[1] = imaginary;
        }
    return 0;
}
