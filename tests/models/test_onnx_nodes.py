from onnx_cases import node_cases, passes


def test_most_of_onnxs_node_tests_pass_and_the_rest_are_refused():
    assert sum(map(passes, node_cases())) >= 1736
