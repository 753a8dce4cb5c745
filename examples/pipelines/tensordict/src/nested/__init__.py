from nested._keys import depth


def get(tree, key):
    for name in key if depth(key) > 1 else [key]:
        tree = tree[name]
    return tree
