/* Products of two matrices, in blocks that suit the caches. Part of products.c.

   A block of the right matrix is packed, and stays in the second-level cache. A few rows of the
   left one stay in the first, and meet each of its panels. Each item of the result is summed in
   the same order however the result is divided among threads. */

/* Thresholds on the rows of the left matrix. Up to FEW, packing costs more than it saves. Up to
   MANY, the time goes into fetching the right matrix from memory, and beyond that the left one. */
enum { FEW = 16, MANY = 200 };
enum { DEEPEST = 256, DEEPEST_IF_NARROW = 1024 };
/* Processors with AVX-512 have at least a megabyte of second-level cache, and others a quarter. */
enum { BLOCK_BYTES = 192 << 10, LARGE_BLOCK_BYTES = VECTOR_BYTES == 64 ? 512 << 10 : BLOCK_BYTES };

/* Blocks of `rows` by `columns` items of the result, of which `across` stand side by side. */
typedef struct {
    const Single *one;
    const Item *panels; /* all of the right matrix, if it is already packed */
    Integer rows, columns, across;
    Integer depth; /* the rows of the right matrix that are multiplied at a time */
    int symmetric; /* only the upper half need be computed */
    int streamed;  /* the right matrix is read in place */
} Grid;

/* The size, a multiple of `unit`, of the fewest equal steps of about `limit` that cover `total`. */
static Integer even_step(Integer total, Integer limit, Integer unit) {
    return round_up(total <= limit ? total : steps_in(total, steps_in(total, limit)), unit);
}

static int is_symmetric(const Single *one) {
    return one->left == one->right && one->rows == one->columns && !one->accumulate &&
           one->left_row == one->right_column && one->left_inner == one->right_inner;
}

static int is_right_large(const Single *one) {
    return one->inner * one->columns * sizeof(Item) > LARGE_BLOCK_BYTES;
}

/* A large matrix arrives fastest in long runs, so blocks of it are shallow and wide. */
static Integer deepest(const Grid *grid) {
    const Single *one = grid->one;
    if (one->columns <= WIDTH && one->left_inner == 1) return DEEPEST_IF_NARROW;
    if (grid->panels || one->right_column != 1 || one->columns <= 2 * PANEL) return DEEPEST;
    if (grid->streamed) return is_right_large(one) && one->rows <= FEW / 2 ? 16 : 32;
    return !is_right_large(one) || one->rows > MANY ? DEEPEST : one->rows > 3 * FEW ? 128 : 64;
}

/* Each block reads its rows of one matrix and packs its columns of the other, so blocks are made
   as few as will keep the threads evenly busy. */
static Grid grid_for(const Single *one, const Item *panels) {
    Grid grid = {one, panels, one->rows, one->columns};
    grid.symmetric = is_symmetric(one) && one->rows > 2 * PANEL;
    int has_few_rows = one->rows <= (is_right_large(one) ? FEW : FEW / 2);
    grid.streamed = !panels && has_few_rows && one->right_column == 1 && one->columns >= PANEL;
    grid.depth = even_step(one->inner, deepest(&grid), grid.streamed ? 1 : WIDTH);
    int threads = work_of(one) < 2 * WORK_WORTH_SHARING ? 1 : support->threads;
    int wanted = threads > 1 && (threads & (threads - 1) || grid.symmetric) ? 3 * threads : threads;
    for (int blocks = 1; threads > 1 && blocks < 4 * threads; blocks *= 2) {
        /* Kernels are divided by rows, and what another core has written is slow to arrive. */
        int is_tall = grid.rows >= 6 * FEW && 2 * grid.rows >= grid.columns && !is_right_large(one);
        int by_rows = is_tall || grid.rows > 2 * grid.columns || grid.columns < 2 * PANEL;
        Integer length = by_rows ? grid.rows : 2 * grid.columns;
        if (blocks >= wanted && (grid.streamed || length < 1536)) break;
        if (by_rows) grid.rows = even_step(grid.rows, (grid.rows + 1) / 2, 2);
        else grid.columns = even_step(grid.columns, (grid.columns + 1) / 2, PANEL);
    }
    grid.across = steps_in(one->columns, grid.columns);
    return grid;
}

/* Multiplies rows `row` to `end` by a block of panels. `tile` is set for the first row and panel.
   The block lies `skipped` rows down in panels that are `height` rows high, or in place if that is
   0. With `is_new`, those rows of the left matrix are not yet in the cache. */
static void multiply_panels(const Grid *grid, Tile tile, Integer row, Integer end, Integer column,
                            Integer columns, Integer skipped, Integer height, int is_new) {
    _Alignas(64) Item packed[DEEPEST * 8];
    /* The left matrix is prefetched a tile ahead, or a line ahead if its columns are adjacent. */
    int is_transposed = tile.left_row == 1 && tile.left_inner > 1;
    Integer group = is_transposed ? LINE_BYTES / sizeof(Item) : TILE_ROWS, fetched = row;
    Integer calls = steps_in(tile.depth, STEPS_PER_FETCH) * (is_transposed ? group / 8 : 1);
    Prefetch next_rows = {0}, any_rows = {0};
    if (is_new && end - row > group)
        any_rows = prefetch_of(tile.left, is_transposed ? 1 : group, tile.depth, tile.left_row,
                               tile.left_inner, calls * (columns > 2 * PANEL ? 2 : 1));
    for (Integer rows, first = row; row < end; row += rows) {
        rows = tile_height(end - row);
        Tile next = tile;
        tile.result += rows * tile.result_row, tile.left += rows * tile.left_row;
        /* Lines a power of two apart would evict each other before the next panel needs them. */
        if (is_transposed && columns > PANEL && end - row >= 8) {
            for (Integer k = 0; k < tile.depth; k++)
                memcpy(packed + 8 * k, next.left + k * tile.left_inner, 8 * sizeof(Item));
            next.left = packed, next.left_inner = 8;
        }
        if (row + rows > fetched && (fetched += group) < end) {
            Integer bytes = (fetched - first) * tile.left_row * sizeof(Item);
            next_rows = any_rows, next_rows.next += bytes, next_rows.run_end += bytes;
        }
        for (Integer j = 0; j < columns; j += PANEL, next.result += PANEL) {
            next.columns = least(PANEL, columns - j);
            next.panel_row = height ? panel_width(columns - j) : grid->one->right_inner;
            next.panel = tile.panel + (height ? j * height + skipped * next.panel_row : j);
            next.ahead = 6 * next.panel_row;
            next.prefetch = next_rows.runs > 0 ? &next_rows : tile.prefetch;
            if (!grid->symmetric || column + j + PANEL > row) multiply_tile(rows, &next);
        }
    }
}

/* Whether tiles read the right matrix as fast in place as they would read a packed copy. Rows
   that are whole pages apart would evict each other. */
static int suits_tiles(const Single *one) {
    Integer stride = one->right_inner * sizeof(Item);
    int is_aligned = (unsigned long)one->right % VECTOR_BYTES == 0 && stride % VECTOR_BYTES == 0;
    return one->right_column == 1 && one->columns % WIDTH == 0 && !is_right_large(one) &&
           stride % 4096 != 0 && is_aligned;
}

static int multiply_packed(const Grid *grid, Integer row, Integer first, Integer last) {
    const Single *one = grid->one;
    Integer step = grid->depth, rows = least(grid->rows, one->rows - row);
    /* With few rows each panel is used only briefly, and is best kept in the first-level cache. */
    Integer room = rows <= MANY ? BLOCK_BYTES : LARGE_BLOCK_BYTES;
    if (rows <= 2 * FEW && step > 64) room = 0;
    Integer widest = room / sizeof(Item) / step / PANEL * PANEL;
    Integer span = even_step(last - first, most(widest, PANEL), PANEL);
    Integer size = step * least(span, round_up(last - first, WIDTH));
    _Alignas(64) Item small[16384 / sizeof(Item)];
    int in_place = !grid->panels && suits_tiles(one);
    int fits = in_place || grid->panels || size * sizeof(Item) <= sizeof small;
    Item *scratch = fits ? small : support->acquire(size, 0, sizeof(Item));
    TRY(!scratch);
    for (Integer column = first; column < last; column += span) {
        Integer columns = least(span, last - column);
        int is_new = column == first || rows > MANY;
        Integer end = grid->symmetric ? least(row + rows, column + columns) : row + rows;
        for (Integer k = 0; k < one->inner && row < end; k += step) {
            Prefetch next_block = {0};
            Tile tile = {
                (Item *)one->result + row * one->result_row + column, left_at(one, row, k), scratch,
                one->result_row, one->left_row, one->left_inner,
                .depth = least(step, one->inner - k), .add = k > 0 || one->accumulate,
                .prefetch = &next_block,
            };
            if (grid->panels) {
                tile.panel = grid->panels + column * one->inner;
                multiply_panels(grid, tile, row, end, column, columns, k, one->inner, is_new);
                continue;
            }
            if (in_place) {
                tile.panel = right_at(one, k, column);
                multiply_panels(grid, tile, row, end, column, columns, 0, 0, is_new);
                continue;
            }
            Integer next_k = k + step < one->inner ? k + step : 0;
            Integer next_column = next_k ? column : column + span;
            if (is_right_large(one) && next_column < last) {
                Integer tiles = steps_in(least(rows, MANY), TILE_ROWS) * steps_in(columns, PANEL);
                if (is_new) tiles = tiles * 2 / 3;
                next_block = prefetch_of(right_at(one, next_k, next_column),
                                         least(step, one->inner - next_k),
                                         least(span, last - next_column), one->right_inner,
                                         one->right_column, tiles * tile.depth / STEPS_PER_FETCH);
            }
            pack(scratch, right_at(one, k, column), tile.depth, columns, one->right_inner,
                 one->right_column, &next_block);
            multiply_panels(grid, tile, row, end, column, columns, 0, tile.depth, is_new);
        }
    }
    if (!fits) support->release(scratch);
    return 0;
}

/* Reads the right matrix once and in place, along a few of its rows at a time. The tiles share the
   prefetching of what lies further along, so that memory is kept busy all the while. */
static void multiply_streamed(const Grid *grid, Integer row, Integer first, Integer last) {
    const Single *one = grid->one;
    Integer end = least(row + grid->rows, one->rows), distance = 512 / sizeof(Item);
    Integer span = even_step(last - first, LARGE_BLOCK_BYTES / sizeof(Item) / one->rows, PANEL);
    Prefetch nothing = {0};
    Tile tile = {.result_row = one->result_row, one->left_row, one->left_inner, one->right_inner,
                 .prefetch = &nothing};
    for (; first < last; first += span)
        for (Integer k = 0, stop = least(first + span, last); k < one->inner; k += grid->depth) {
            tile.depth = least(grid->depth, one->inner - k), tile.add = k > 0 || one->accumulate;
            for (Integer j = first; j < stop; j += PANEL) {
                Integer wrap = j + distance < stop ? 0 : first - stop + tile.depth * tile.panel_row;
                tile.panel = right_at(one, k, j), tile.columns = least(PANEL, stop - j);
                for (Integer i = row, rows; i < end; i += rows) {
                    tile.result = (Item *)one->result + i * one->result_row + j;
                    tile.left = left_at(one, i, k);
                    tile.ahead = distance + wrap + (i == row ? 0 : PANEL / 2);
                    multiply_tile(rows = tile_height(end - i), &tile);
                }
            }
        }
}

static int multiply_blocks(void *arguments, Integer part, Integer begin, Integer end) {
    const Grid *grid = arguments;
    for (Integer block = begin; block < end; block++) {
        Integer row = block / grid->across * grid->rows;
        Integer first = block % grid->across * grid->columns;
        Integer last = least(first + grid->columns, grid->one->columns);
        if (grid->streamed) { /* only whole vectors can be read in place */
            Integer whole = last / WIDTH * WIDTH;
            if (first < whole) multiply_streamed(grid, row, first, whole);
            first = whole;
        }
        TRY(first < last && multiply_packed(grid, row, first, last));
    }
    return 0;
}

static void mirror_upper_half(Item *matrix, Integer size) {
    for (Integer first = 0; first < size; first += 8)
        for (Integer i = first; i < size; i++)
            for (Integer j = first; j < least(first + 8, i); j++)
                matrix[i * size + j] = matrix[j * size + i];
}

static int multiply_matrices(const Single *one, const Item *panels) {
    Grid grid = grid_for(one, panels);
    Integer blocks = steps_in(one->rows, grid.rows) * grid.across;
    TRY(!support->parallel(multiply_blocks, &grid, blocks, 1, work_of(one)));
    if (grid.symmetric) mirror_upper_half(one->result, one->rows);
    return 0;
}
