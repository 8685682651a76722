"""The paper's quantities for a finite family: how hard is the problem?"""
