"""Cars as other people write them."""


def servo_car():
    """MJCF in the manner of the MuSHR: a dummy hinge steers both wheels through equalities, and a
    velocity servo with no range drives all four through a tendon."""
    corners = {
        "fl": (0.14, 0.115),
        "fr": (0.14, -0.115),
        "bl": (-0.16, 0.115),
        "br": (-0.16, -0.115),
    }
    swivel = 'axis="0 0 1" range="-0.38 0.38" frictionloss="0.01" damping="0.001" armature="2e-4"'
    wheels = "".join(
        f'<body name="{n}" pos="{x} {y} 0.049">'
        + f'<joint name="{n}_steer" {swivel}/>' * (x > 0)
        + f'<joint name="{n}" axis="0 1 0" frictionloss="0.001" damping="0.01" armature="0.01"/>'
        '<geom type="ellipsoid" size="0.049 0.025 0.049" mass="0.5" friction="2" conaffinity="0"/>'
        "</body>"
        for n, (x, y) in corners.items()
    )
    shares = "".join(f'<joint joint="{n}" coef="0.25"/>' for n in corners)
    return f"""<mujoco><compiler angle="radian"/><worldbody><geom type="plane" size="0 0 1"/>
      <body name="car" pos="0 2 0" euler="0 0 0.7"><freejoint/>
        <geom type="box" size="0.2 0.08 0.04" pos="0 0 0.095" mass="3.8"/>
        <body name="dummy" pos="0.14 0 0.049"><joint name="steer" {swivel}/>
          <geom size="0.03" mass="0.01" contype="0" conaffinity="0"/></body>{wheels}
      </body></worldbody>
      <equality><joint joint1="fl_steer" joint2="steer" polycoef="0 1 0.38 0.14 0"/>
        <joint joint1="fr_steer" joint2="steer" polycoef="0 1 -0.38 0.14 0"/></equality>
      <tendon><fixed name="shaft">{shares}</fixed></tendon>
      <actuator><position joint="steer" kp="25"/>
        <velocity name="speed" tendon="shaft" kv="100" gear="0.04" forcerange="-500 500"/>
      </actuator>
    </mujoco>"""


def urdf_car(yaw=0.0, mimic=False, limit='<limit effort="10" velocity="100"/>'):
    """URDF in the manner of the F1TENTH racecar: turned frames, cylinders beside their hubs, and
    one steering hinge that has no range. It faces `yaw` rad left of its base's x axis."""

    def link(name, mass, moments, centre="0 0 0", solid=""):
        inertia = 'ixx="{}" iyy="{}" izz="{}" ixy="0" ixz="0" iyz="0"'.format(*moments)
        origin = f'<origin xyz="{centre}"/>'
        shape = f"<collision>{origin}<geometry>{solid}</geometry></collision>" * bool(solid)
        inertial = f'<inertial>{origin}<mass value="{mass}"/><inertia {inertia}/></inertial>'
        return f'<link name="{name}">{inertial}{shape}</link>'

    def joint(child, parent, kind, xyz, rpy, rest=""):
        return (
            f'<joint name="{child}_joint" type="{kind}"><parent link="{parent}"/>'
            f'<child link="{child}"/><origin xyz="{xyz}" rpy="{rpy}"/>{rest}</joint>'
        )

    parts = ['<link name="base_link"/>', link("chassis", 4.1, (0.011, 0.05, 0.058), "0.15 0 0")]
    parts.append(joint("chassis", "base_link", "fixed", "0 0 0.05", f"0 0 {yaw}"))
    for side, y in (("left", 0.1), ("right", -0.1)):
        hinge, swivel = f"{side}_hinge", '<axis xyz="-1 0 0"/>'
        swivel += '<limit effort="10" velocity="100" lower="-1" upper="1"/>'
        swivel += '<mimic joint="left_hinge_joint"/>' * (mimic and y < 0)
        kind = "revolute" if y > 0 else "continuous"
        parts += [link(hinge, 0.1, [4e-6] * 3)]
        parts += [joint(hinge, "chassis", kind, f"0.325 {y} 0", "0 1.5708 0", swivel)]
        for end, parent, xyz in (("rear", "chassis", f"0 {y} 0"), ("front", hinge, "0 0 0")):
            wheel, tyre = f"{side}_{end}_wheel", '<cylinder radius="0.05" length="0.045"/>'
            parts += [link(wheel, 0.34, (2.6e-4, 2.6e-4, 4.1e-4), f"0 0 {-0.225 * y}", tyre)]
            spin = f'<axis xyz="0 0 -1"/>{limit}'
            parts += [joint(wheel, parent, "continuous", xyz, "1.5708 0 0", spin)]
    return f'<robot name="racer">{"".join(parts)}</robot>'
