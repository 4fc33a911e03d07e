// The double of rocBLAS: plain loops that run late on the double of HIP, behind the checks of a reference BLAS.
#include <complex>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <thread>

#include "control.h"
#include "work.h"

extern "C" const char *double_architecture(int gpu);

namespace {

enum Status { SUCCESS, INVALID_HANDLE, INVALID_POINTER = 3, INVALID_SIZE, MEMORY_ERROR, INTERNAL_ERROR, INVALID_VALUE = 11 };
enum { HOST, DEVICE, AS_STORED = 111, TRANSPOSED, F16 = 150, F32, BF16 = 168 };

struct Handle {
    int gpu;
    void *stream = nullptr;
    int mode = HOST;
    bool atomics = true;
    std::thread::id user;
};

// Never destroyed: other threads may still call while the process exits.
auto &handles = *new std::map<uintptr_t, Handle>;
auto &lock = *new std::mutex;
thread_local const char *call;

#define REQUIRE(condition, status, what) if (!(condition)) return double_misuse(call, what), int(status)

template <class Body> int with(const char *name, uintptr_t which, Body body) {
    int gpu = double_current_device();
    if (double_should_fail(call = name)) return INTERNAL_ERROR;
    std::lock_guard guard(lock);
    REQUIRE(handles.count(which), INVALID_HANDLE, "not a live handle");
    REQUIRE(handles[which].gpu == gpu, INVALID_HANDLE, "a handle of another device");
    return body(handles[which]);
}

template <class T> struct Vector {
    T *lowest;
    long n, inc;

    T &operator[](long k) const { return lowest[(inc < 0 ? k + 1 - n : k) * inc]; }
    operator Bytes() const { return {lowest, ((n - 1) * labs(inc) + 1) * sizeof(T)}; }
    bool valid() const { return n > 0 && inc; }
};

// `rows` and `columns` are those of the matrix once `operation` is applied.
template <class T> struct Matrices {
    T *first;
    int operation;
    long rows, columns, ld, stride = 0, count = 1;

    T &operator()(long i, long j, long k = 0) const {
        return first[k * stride + (operation == TRANSPOSED ? j + i * ld : i + j * ld)];
    }
    operator Bytes() const { return {first, (&(*this)(rows - 1, columns - 1, count - 1) + 1 - first) * sizeof(T)}; }
    bool valid() const {
        return (operation == AS_STORED || operation == TRANSPOSED) && rows > 0 && columns > 0 && count > 0 &&
               stride >= 0 && ld >= (operation == TRANSPOSED ? columns : rows);
    }
};

template <class... Operands> int submit(Handle &handle, int mode, std::function<void()> work, Operands... operands) {
    if (handle.user == std::thread::id()) handle.user = std::this_thread::get_id();
    REQUIRE(handle.user == std::this_thread::get_id(), INVALID_HANDLE, "a handle that two threads use");
    REQUIRE(handle.mode == mode, INVALID_POINTER, "the wrong pointer mode for where the scalars are");
    REQUIRE(!handle.atomics, INVALID_VALUE, "atomics left on, so results would differ from run to run");
    REQUIRE((operands.valid() && ...), INVALID_SIZE, "a size, step, leading dimension or operation");
    return double_enqueue(call, handle.stream, {operands...}, work) ? INVALID_POINTER : SUCCESS;
}

struct Brain {
    uint16_t bits;

    Brain(float value) {
        uint32_t word;
        memcpy(&word, &value, 4);
        bits = value != value ? 0x7FC0 : (word + 0x7FFF + (word >> 16 & 1)) >> 16;
    }
    operator float() const {
        uint32_t word = uint32_t(bits) << 16;
        float value;
        return memcpy(&value, &word, 4), value;
    }
};

const char *version() {
    const char *chosen = getenv("HIP_DOUBLE_ROCBLAS");
    return chosen ? chosen : DOUBLE_MAJOR < 6 ? "3.1.0.a1" : DOUBLE_MAJOR < 7 ? "4.4.1.a1" : "5.2.0.a1";
}

template <class S, class T> int product(Handle &h, S alpha, S beta, Matrices<T> a, Matrices<T> b, Matrices<T> c) {
    static const char *first = double_architecture(h.gpu);
    REQUIRE(atof(version()) > 5.35 || !strcmp(first, double_architecture(h.gpu)), INTERNAL_ERROR,
            "a product on a second architecture, for which the real one takes the first one's kernels");
    return submit(h, HOST, [=] {
        for (long batch = 0; batch < c.count; batch++)
            for (long j = 0; j < c.columns; j++)
                for (long i = 0; i < c.rows; i++) {
                    S sum = 0;
                    for (long k = 0; k < a.columns; k++) sum += S(a(i, k, batch)) * S(b(k, j, batch));
                    c(i, j, batch) = T(beta == S(0) ? alpha * sum : alpha * sum + beta * S(c(i, j, batch)));
                }
    }, a, b, c);
}

using C = std::complex<float>;
using Z = std::complex<double>;

}  // namespace

#define LIST(...) __VA_ARGS__
#define API(name, parameters, ...)                                          \
    extern "C" int rocblas_##name(uintptr_t which, LIST parameters) {       \
        return with(__func__, which, [&](Handle &h) -> int { __VA_ARGS__; }); \
    }

extern "C" const char *rocblas_status_to_string(int) { return "a double's status"; }

extern "C" int rocblas_get_version_string(char *text, size_t size) {
    if (double_should_fail(__func__)) return INTERNAL_ERROR;
    return snprintf(text, size, "%s", version()), SUCCESS;
}

extern "C" int rocblas_create_handle(uintptr_t *which) {
    static uintptr_t next;
    int gpu = double_current_device();
    if (double_should_fail(__func__)) return INTERNAL_ERROR;
    if (double_device_is_full()) return MEMORY_ERROR;
    std::lock_guard guard(lock);
    handles[*which = next += 16] = {gpu};
    double_count(HANDLES, 1);
    return SUCCESS;
}
extern "C" int rocblas_destroy_handle(uintptr_t which) {
    return with(__func__, which, [&](Handle &) -> int { return handles.erase(which), double_count(HANDLES, -1), SUCCESS; });
}

API(set_stream, (void *stream),
    REQUIRE(!h.stream, INVALID_VALUE, "a second stream for one handle's workspace");
    return h.stream = stream, SUCCESS)
API(set_pointer_mode, (int mode), return h.mode = mode, SUCCESS)
API(set_atomics_mode, (int mode), return h.atomics = mode, SUCCESS)

#define EACH(statement) for (long k = 0; k < n; k++) statement
#define X_AND_Y(T) Vector<T> x{px, n, incx}; Vector<T> y{py, n, incy}
#define FORWARD_X(T) Vector<T> x{px, n, incx}; REQUIRE(incx > 0, INVALID_SIZE, "a step for which the real one does nothing")
#define GEMM(T) \
    Matrices<T>{(T *)a, ta, m, k, lda, sa, count}, {(T *)b, tb, k, n, ldb, sb, count}, {(T *)c, AS_STORED, m, n, ldc, sc, count}

#define DOT(name, T, first) \
    API(name, (int n, T *px, int incx, T *py, int incy, T *out), X_AND_Y(T); \
        return submit(h, DEVICE, [=] { T sum = 0; EACH(sum += first(x[k]) * y[k]); *out = sum; }, x, y, Vector<T>{out, 1, 1}))

#define ROUTINES(p, T, R, asum, ger) \
    API(p##copy, (int n, T *px, int incx, T *py, int incy), X_AND_Y(T); \
        return submit(h, h.mode, [=] { EACH(y[k] = x[k]); }, x, y)) \
    API(p##swap, (int n, T *px, int incx, T *py, int incy), X_AND_Y(T); \
        return submit(h, h.mode, [=] { EACH(std::swap(x[k], y[k])); }, x, y)) \
    API(p##scal, (int n, T *alpha, T *px, int incx), FORWARD_X(T); \
        return submit(h, HOST, [=, s = *alpha] { EACH(x[k] *= s); }, x)) \
    API(p##axpy, (int n, T *alpha, T *px, int incx, T *py, int incy), X_AND_Y(T); \
        return submit(h, HOST, [=, s = *alpha] { EACH(y[k] += s * x[k]); }, x, y)) \
    API(asum, (int n, T *px, int incx, R *out), FORWARD_X(T); \
        return submit(h, DEVICE, [=] { \
            R sum = 0; \
            EACH(sum += std::abs(std::real(x[k])) + std::abs(std::imag(x[k]))); \
            *out = sum; \
        }, x, Vector<R>{out, 1, 1})) \
    API(p##gemv, (int t, int m, int n, T *alpha, T *pa, int lda, T *px, int incx, T *beta, T *py, int incy), \
        if (t == TRANSPOSED) std::swap(m, n); \
        Matrices<T> a{pa, t, m, n, lda}; Vector<T> x{px, n, incx}; Vector<T> y{py, m, incy}; \
        return submit(h, HOST, [=, s = *alpha, keep = *beta] { \
            for (long i = 0; i < m; i++) { \
                T sum = 0; \
                EACH(sum += a(i, k) * x[k]); \
                y[i] = keep == T(0) ? s * sum : s * sum + keep * y[i]; \
            } \
        }, a, x, y)) \
    API(ger, (int m, int n, T *alpha, T *px, int incx, T *py, int incy, T *pa, int lda), \
        Matrices<T> a{pa, AS_STORED, m, n, lda}; Vector<T> x{px, m, incx}; Vector<T> y{py, n, incy}; \
        return submit(h, HOST, [=, s = *alpha] { EACH(for (long i = 0; i < m; i++) a(i, k) += s * x[i] * y[k]); }, a, x, y)) \
    API(p##gemm, (int ta, int tb, int m, int n, int k, T *alpha, T *a, int lda, T *b, int ldb, T *beta, T *c, int ldc), \
        long sa = 0, sb = 0, sc = 0, count = 1; \
        return product(h, *alpha, *beta, GEMM(T))) \
    API(p##gemm_strided_batched, (int ta, int tb, int m, int n, int k, T *alpha, T *a, int lda, long sa, T *b, int ldb, \
                                  long sb, T *beta, T *c, int ldc, long sc, int count), \
        return product(h, *alpha, *beta, GEMM(T)))

ROUTINES(s, float, float, sasum, sger)
ROUTINES(d, double, double, dasum, dger)
ROUTINES(c, C, float, scasum, cgeru)
ROUTINES(z, Z, double, dzasum, zgeru)
DOT(sdot, float, )
DOT(ddot, double, )
DOT(cdotu, C, )
DOT(zdotu, Z, )
DOT(cdotc, C, conj)
DOT(zdotc, Z, conj)

API(gemm_strided_batched_ex,
    (int ta, int tb, int m, int n, int k, float *alpha, void *a, int a_type, int lda, long sa, void *b, int b_type,
     int ldb, long sb, float *beta, void *c, int c_type, int ldc, long sc, void *d, int d_type, int ldd, long sd,
     int count, int sums, int algorithm, int solution, unsigned flags),
    REQUIRE(c == d && ldc == ldd && sc == sd, INVALID_VALUE, "a result apart from c, which the double lacks");
    REQUIRE((a_type == F16 || a_type == BF16) && b_type == a_type && c_type == a_type && d_type == a_type &&
            sums == F32 && !algorithm && !solution && !flags, INVALID_VALUE, "types or options that the double lacks");
    return a_type == F16 ? product(h, *alpha, *beta, GEMM(_Float16)) : product(h, *alpha, *beta, GEMM(Brain)))
