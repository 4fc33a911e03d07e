"""The expressions of `mixed_kernels`.

They are made by family, and each family is closed under its rules, so that a kernel always compiles:

| family  | values                                                       |
|---------|--------------------------------------------------------------|
| uniform | small Python ints that are equal across a group              |
| int     | Python ints                                                  |
| whole   | NumPy integers except uint64, which would promote to a float |
| real    | float16, float32 and float64                                 |
| others  | bool, uint64, Python's float, bfloat16, and complex          |
"""

DTYPES = {
    "bool": ["np.bool_"],
    "whole": ["np.int8", "np.int16", "np.int32", "np.int32", "np.int64", "np.uint8", "np.uint16", "np.uint32"],
    "uint64": ["np.uint64"],
    "real": ["np.float16", "np.float32", "np.float32", "np.float64"],
    "bfloat": ["bfloat16"],
    "complex": ["np.complex64", "np.complex128"],
}
FAMILIES = ["int"] * 4 + ["whole"] * 5 + ["real"] * 4 + ["bool", "bool", "float", "uint64", "bfloat", "complex"]
WIDEST = {"int": "np.int64", "whole": "np.int64", "float": "np.float64", "real": "np.float64"}
WIDEST |= {"complex": "np.complex128"}

# In a rule, <family> is an expression, <family dtype> one of its types, and [[a ; b]] a choice. <F> is the rule's own
# family, and <operand> a Python int that meets it, which is cut down to fit where the family has a dtype.
_INTEGER_RULES = [
    "(<F> [[+ ; - ; * ; & ; | ; ^]] <F>)",
    "(<F> [[+ ; - ; *]] [[<operand> ; 1 ; 3 ; 127]])",
    "(<F> [[// ; %]] [[(<F> | 1) ; (<operand> | 1) ; 2 ; 3 ; 8 ; 100]])",
    "(<F> [[<< ; >>]] [[1 ; 7 ; 33 ; (<int> & 7) ; (<int> % 70)]])",
    "([[- ; ~]]<F>)",
    "(<F> ** [[2 ; 3 ; (<int> % 5)]])",
    "[[min ; max]](<F>, [[<F> ; <operand> ; 5]])",
    "abs(<F>)",
    "(<F> [[and ; or]] <F>)",
]
RULES = {
    "uniform": [
        "((<uniform> [[+ ; - ; *]] <uniform>) % [[3 ; 5 ; 7]])",
        "[[min ; max]](<uniform>, [[1 ; 3 ; <uniform>]])",
        "(<uniform> [[// 2 ; - 1 ; + 1 ; & 3]])",
    ],
    "int": [
        *_INTEGER_RULES,
        "int([[<whole> ; <uint64> ; <bool> ; tame(<real>)]])",
        "round(tame(<real>))",
        "(<int> [[* 6364136223846793005 ; + 9223372036854775807 ; - 4294967296 ; // -3 ; % -5]])",
        "divmod(<int>, 7)[[[0 ; 1]]]",
    ],
    "whole": [
        *_INTEGER_RULES,
        "<whole dtype>([[<whole> ; <int> ; <uint64> ; <bool> ; abs(tame(<real>))]])",
        "[[np.int8 ; np.int32 ; np.int64]](tame(<real>))",
        "(<whole> if <bool> else [[<operand> ; 0]])",
        "np.[[minimum ; maximum ; gcd]](<whole>, <whole>)",
        "np.sign(<whole>)",
    ],
    "uint64": [*_INTEGER_RULES, "np.uint64([[<whole> ; <int>]])"],
    "float": [
        "(<float> [[+ ; - ; * ; / ; // ; %]] [[<float> ; <int> ; 0.3]])",
        "(<int> / <int>)",
        "float([[<real> ; <whole> ; <bfloat> ; <uint64>]])",
        "math.[[sqrt ; floor ; ceil ; fabs]](<float>)",
    ],
    "real": [
        "(<real> [[+ ; - ; * ; /]] [[<real> ; <real> ; <whole> ; <float> ; <int> ; 0.3 ; 2]])",
        "([[<float> ; <whole> ; 1.5]] [[+ ; - ; * ; /]] <real>)",
        "(<real> [[// ; %]] [[<real> ; 0.75 ; -2]])",
        "(<whole> / <whole>)",
        "[[- ; abs ; np.sqrt ; np.floor ; math.ceil ; np.rint ; np.trunc ; np.square]](<real>)",
        "[[min ; max]](<real>, <real>)",
        "(np.[[minimum ; maximum ; fmin ; fmax]](<real>, <real>) + 0.0)",  # The sign of a zero is left open.
        "<real dtype>([[<real> ; <whole> ; <int> ; <float> ; <uint64> ; <bfloat> ; <bool>]])",
        "(<real> if <bool> else [[<whole> ; <float> ; 0]])",
        "hal.fma(<real>, <real>, <real>)",
        "<complex>.[[real ; imag]]",
    ],
    "bfloat": ["(<bfloat> [[+ ; - ; * ; /]] <bfloat>)", "bfloat16(np.float32(<real>))", "(-<bfloat>)"],
    "complex": ["(<complex> [[+ ; - ; *]] [[<complex> ; <real>]])", "<complex dtype>(<real>)", "np.conj(<complex>)"],
    "bool": [
        "([[<int> ; <whole> ; <uint64>]] <compare> [[<int> ; <whole> ; 0 ; 3 ; -1 ; 300]])",
        "(<int> <compare> <int>)",
        "(<real> <compare> [[<real> ; <whole> ; <float> ; 0.5]])",
        "(<int> <compare> <whole> <compare> <int>)",
        "(<bool> [[and ; or ; & ; | ; ^]] <bool>)",
        "(not [[<bool> ; <whole> ; <real>]])",
        "np.[[isnan ; isfinite]](<real>)",
        "(<int> % 5 [[in ; not in]] (0, 3))",
    ],
}
COMMON_RULES = ["(<F> if <bool> else <F>)", "(<F>, <F>)[<int> % 2]"]
